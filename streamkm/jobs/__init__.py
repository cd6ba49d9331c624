"""What users ask for, from opening the input to committing the output."""

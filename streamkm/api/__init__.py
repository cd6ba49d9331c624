"""One module or folder for each public function, and the `Run` that they return."""

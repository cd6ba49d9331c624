"""`report`: one HTML file that shows whether a clustering is any good."""

"""One module or folder for each input format. `storage.open_input` chooses among them."""

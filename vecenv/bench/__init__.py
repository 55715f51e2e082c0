"""What `vecenv bench` is made of. Private: only the command and its file format are public."""

"""What listens on a port. Installed as `vecenv.servers`."""

"""The gRPC service behind `vecenv serve`."""

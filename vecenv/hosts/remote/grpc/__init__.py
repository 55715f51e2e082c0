"""The client's side of the gRPC service, and the encoding that both sides use."""

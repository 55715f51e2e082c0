"""Workers on other machines, over gRPC or on Ray."""

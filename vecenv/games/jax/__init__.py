"""Engines written in JAX: JaxMARL and Pgx. Only the process that plays them imports JAX."""

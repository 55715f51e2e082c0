"""One table of named columns, and the rules and checks that work on whole batches of it."""

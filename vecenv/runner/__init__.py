"""The caller's side: the runner, its bookkeeping, and the batches that it gives."""

"""What every other part shares: records, spaces, buffers and messages."""

from vecenv.core.compiled import choose_sources

choose_sources()

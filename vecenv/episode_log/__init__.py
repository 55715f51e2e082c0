"""Episode logs in JSON Lines, which stay readable after a kill. See docs/guide/logs.md."""

from vecenv.episode_log.reader import read_log
from vecenv.episode_log.records import to_json as to_json
from vecenv.episode_log.writer import EpisodeLog

__all__ = ["EpisodeLog", "read_log"]

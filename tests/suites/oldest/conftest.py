import sys
from pathlib import Path

# The codec's tests run here too.
sys.path.append(str(Path(__file__).parents[2] / "hosts" / "remote"))

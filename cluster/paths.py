"""Where troupe's own files are, in a checkout or installed."""

from pathlib import Path

PACKAGES = ("troupe", "cluster", "learner", "actors", "replay_server")
ROOT = Path(__file__).resolve().parents[1]
# The wheel carries the checkout's folder within a package.
DEPLOY = ROOT / "troupe/deploy" if (ROOT / "troupe/deploy").is_dir() else ROOT / "deploy"

"""Starting and restarting shards and private Redis servers."""

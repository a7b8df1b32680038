"""What a run leaves on disk and on screen: checkpoints, metrics, trackers, progress and curves."""

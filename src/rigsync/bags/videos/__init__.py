"""Human demonstrations: video files and logs, each on its own clock, as a source of streams."""

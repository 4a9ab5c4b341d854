"""From image and video messages to pictures."""

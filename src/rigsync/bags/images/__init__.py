"""From image and video messages to images."""

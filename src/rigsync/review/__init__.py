"""Watch, judge and correct episodes."""

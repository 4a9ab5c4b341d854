"""The revisions of the code whose results are stored. Raising one makes those results stale."""

# How messages become samples, images and steps. Verdicts and episodes are both redone.
READING = 3
# What the checks find, and how severely. Episodes are checked again.
CHECKING = 6
# How steps and provenance become a dataset's files. Episodes are redone.
WRITING = 2

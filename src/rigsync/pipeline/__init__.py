"""The one way from recorded data to checked episodes. Every command runs a part of it.

    plan -> measure -> compare -> load -> align -> check -> write

`convert.py` shows the whole, and each stage has a file of its name.

`measure` and `compare` look at all recordings, and leave what they find as entries in each one's
sidecar, from which the later stages read it in any process. A dry run keeps those in memory. `plan`
takes from `recipe.py` the options that the dataset remembers. `write` skips a source whose
`fingerprint.py` is unchanged, and `commit.py` puts what it has staged into the dataset.
"""

"""The one way from recorded data to checked episodes. Every command runs a part of it.

    plan -> measure -> compare -> load -> align -> check -> write

Each stage has a file of its name. Start with `convert.py`, which shows the whole, and says what
decides whether an episode is written, skipped, replaced or removed. `write` loads, aligns and
checks each source itself, so that its images are decoded once. `load.py` and `check.py` offer those
stages alone, to the commands that write no dataset.

`measure` and `compare` look at all recordings, and leave what they find as entries in each one's
sidecar, from which the later stages read it in any process. A dry run keeps those in memory. `plan`
takes from `recipe.py` the options that the dataset remembers. `write` skips a source whose
`fingerprint.py` is unchanged, and `commit.py` puts what it has staged into the dataset.

The words that these files use:

- A source is one recording (a `Bag`): a ROS bag, a set of videos, or an episode of another dataset.
  It is foreign if rigsync did not record it. Only a bag in a store, which holds the episodes of
  many rigs, has a `known_id`.
- Its sidecar is the file beside it to which latencies, corrections and verdicts are added.
- A rig file says which streams to read and how. A draft is one that is guessed for a foreign bag.
- A demonstration is a whole source, or a part that is cut from it. It gives one episode, or several
  if it is split at gaps. Once staged, each episode is a `Part` in `BagResult.parts`.
- Its trail holds its current verdicts: that of the checks (`rules`) and that of a reviewer
  (`person`), which wins.
- The gate (`quality/gate.py`) lists the reasons to exclude it, each as a `Refusal`. They come from
  its verdicts, from its outcome, tags and task, and from the program file, which says who has
  consented and which sites are held out for evaluation.
- A recipe holds the options that a dataset remembers, and a template the form that `--like` asks
  for. A waiver, such as `--allow consent`, is remembered only for the sources that it came with.
- A release is a frozen selection of a store's episodes. Those are not measured, compared or put to
  the gate again.
"""

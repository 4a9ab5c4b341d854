"""The one way from recorded data to checked episodes. Every command runs a part of it.

    plan -> measure -> compare -> load -> align -> check -> write

`convert.py` shows the whole, and each stage has a file of its name.
"""

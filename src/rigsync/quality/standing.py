"""What a verdict can say, and the version of the rules. Reports load this without the checks."""

from rigsync.spec.vocabulary import Word

# Raise this when a change to a check can change a verdict.
RULES_VERSION = 1


class Standing(Word):
    PASSED = "passed"
    NEEDS_REVIEW = "needs_review"
    EXCLUDED = "excluded"
    REPAIRED = "repaired"

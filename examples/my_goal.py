"""A goal: posedrift run --goal examples/my_goal.py:Shrug"""

import posedrift

SHOULDERS = [posedrift.LIMBS.index("left_shoulder"), posedrift.LIMBS.index("right_shoulder")]


class Shrug(posedrift.Goal):
    parts = ("body",)

    def score(self, seen, clean):
        """Return the value that the attack maximises. Points are tensors in metres, and y points down."""
        return -seen.points[SHOULDERS, 1].sum()

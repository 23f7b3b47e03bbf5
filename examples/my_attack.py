"""An attack: posedrift run --attack examples/my_attack.py:Momentum"""

import posedrift


class Momentum(posedrift.Attack):
    """Sign-gradient steps with momentum."""

    def change(self, objective):
        """Return a (3, h, w) perturbation in 8-bit levels, which posedrift resizes and projects onto the budget."""
        change = objective.rms * objective.noise() / 4
        velocity = 0
        for _ in range(objective.settings.queries):  # each gradient is one query
            if (gradient := objective.gradient(change)) is not None:
                velocity = velocity + gradient / gradient.abs().mean()
                change = change + objective.rms / objective.settings.queries * velocity.sign()
        return change

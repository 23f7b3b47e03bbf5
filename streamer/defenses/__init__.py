"""Run-time defenses against adversarial perturbations, and an attack detector (the alarm)."""

"""Fine-tunes an estimator's network adversarially, and writes it as a drop-in replacement file."""

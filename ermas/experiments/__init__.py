"""What the commands do: training, evaluation, audit, figures and reports."""

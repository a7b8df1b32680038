"""A trained planner outside training: acting in Python, and as Keras, TensorFlow or torch files."""

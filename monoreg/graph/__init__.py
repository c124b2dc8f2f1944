"""A module's forward pass as a graph that can be analysed over a whole box of inputs.

`tracing` records the `nodes`. Each file of `bounds` is one analysis, with a rule for each node.
A graph is always on the CPU, wherever its model is.
"""

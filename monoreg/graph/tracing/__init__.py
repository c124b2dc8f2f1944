"""Recording a forward pass as a graph."""

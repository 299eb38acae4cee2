"""The files that move between parties and the mediator: inert, versioned JSON."""

"""For the authors of targets and tasks: the contracts that they must keep."""

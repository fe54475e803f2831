"""One step loop for everything: schedule rows, run the Program, sample, commit."""

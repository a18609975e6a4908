"""Counts of the Arm instructions that a run takes, under qemu-user."""

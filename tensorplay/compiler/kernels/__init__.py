"""From a fused group to kernel IR: first a formula, then the loops that suit a target."""

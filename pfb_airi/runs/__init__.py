"""Running a solver on a grid store: what `airi`, `usara`, `image` and `uncertainty` share."""

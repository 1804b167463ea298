"""The train stage, with the start model before it and the choice of checkpoint after."""

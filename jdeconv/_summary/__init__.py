"""From rows to a summary of fixed size, and the plan that sizes it."""

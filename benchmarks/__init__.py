"""Speed, memory and size measurements. docs/performance.md has their results."""

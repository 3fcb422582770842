"""From tokens to what a caller is sent: thoughts, content and tool calls."""

"""Whether every answer ends validly within its budget, and what the rule costs."""

"""Who is referred and who goes home: the policy, how it is fitted, and the rules for a visit."""

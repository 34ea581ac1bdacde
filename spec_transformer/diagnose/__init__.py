"""From a violation to a finding: the innermost faulty part, a measured cause, a picture, and one headline per bug."""

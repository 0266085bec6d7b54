"""What the rules and patches of several causes share."""

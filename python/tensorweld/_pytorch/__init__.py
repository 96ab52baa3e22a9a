"""Everything that needs torch: capturing a model, handing it over, and reaching its tensors."""

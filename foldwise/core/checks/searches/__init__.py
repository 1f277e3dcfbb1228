"""The measurements behind the checks that search the Evidence's sample of rows."""

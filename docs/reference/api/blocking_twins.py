"""Makes the API reference show `search = blocking(asearch)` as a method, right after `asearch`."""

import griffe


class BlockingTwins(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        for name, attribute in list(cls.members.items()):
            call = getattr(attribute, "value", None)
            if isinstance(call, griffe.ExprCall) and str(call.function) == "blocking":
                original = cls[str(call.arguments[0])]
                twin = griffe.Function(
                    name, lineno=original.endlineno, parameters=original.parameters, returns=original.returns
                )
                link = f"[`{original.name}`][{original.path}]"
                twin.docstring = griffe.Docstring(f"The blocking form of {link}.", parent=twin)
                cls.set_member(name, twin)
        cls.members = dict(sorted(cls.members.items(), key=lambda member: member[1].lineno))

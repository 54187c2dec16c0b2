"""Run interface code in Blender's module, which neither draws nor dispatches events.

The add-on's methods run unchanged on real data. Only the objects that a window would supply are fakes, and they check
each use against Blender's RNA definitions.
"""

import inspect
import time
from types import SimpleNamespace

from tests.support.blender import bpy

TIMEOUT_SECONDS = 120


class Override:
    """Forward attribute reads to `target`, except for `overrides`."""

    def __init__(self, target, /, **overrides):
        vars(self).update(overrides, _target=target)

    def __getattr__(self, name):
        return getattr(self._target, name)


class FakeStruct:
    """Properties of the RNA type `bl_rna`. Assigning one that it lacks, or an invalid enum item, fails."""

    def __init__(self, bl_rna):
        vars(self).update(bl_rna=bl_rna, values={})

    def __setattr__(self, name, value):
        check_value(self.bl_rna.properties[name], value)
        self.values[name] = value

    def __getattr__(self, name):
        if name not in self.bl_rna.properties:
            raise AttributeError(name)
        definition = self.bl_rna.properties[name]
        is_array = getattr(definition, "is_array", False)
        return self.values.get(name, tuple(definition.default_array) if is_array else definition.default)

    def is_property_set(self, name, ghost=True):
        return name in self.values


def check_value(definition, value):
    if definition.type == "ENUM":
        assert definition.enum_items.find(value) >= 0, f"{definition.identifier} has no item {value!r}"
    elif not getattr(definition, "is_array", False):
        expected = {"STRING": str, "BOOLEAN": int, "INT": int, "FLOAT": int | float}.get(definition.type, object)
        assert isinstance(value, expected), f"{definition.identifier}={value!r} is not a {definition.type}"


def get_operator_rna(idname):
    """Raise KeyError if the operator is not registered."""
    category, name = idname.split(".")
    return getattr(getattr(bpy.ops, category), name).get_rna_type()


def list_registered_classes(base):
    """Return the add-on's registered subclasses of `base`."""
    classes = [cls for cls in base.__subclasses__() if cls.is_registered and ".rigflow." in cls.__module__]
    classes += [cls for subclass in base.__subclasses__() for cls in list_registered_classes(subclass)]
    return list(dict.fromkeys(classes))


def find_class(base, idname):
    (cls,) = (cls for cls in list_registered_classes(base) if cls.bl_idname == idname)
    return cls


def instantiate(cls, base=object, /, **attributes):
    """Return an object with the add-on's methods of `cls`, since only Blender can instantiate `cls` itself."""
    own_classes = [parent for parent in reversed(cls.__mro__) if ".rigflow." in parent.__module__]
    methods = {
        name: value for parent in own_classes for name, value in vars(parent).items() if inspect.isfunction(value)
    }
    instance = type(cls.__name__, (base,), methods)()
    vars(instance).update(attributes)
    return instance


class RecordingLayout(FakeStruct):
    """A UILayout that records its calls, and those of its sublayouts, in `calls`."""

    def __init__(self, context, calls=None):
        super().__init__(bpy.types.UILayout.bl_rna)
        vars(self).update(context=context, calls=[] if calls is None else calls)

    def __getattr__(self, function):
        parameters = self.bl_rna.functions[function].parameters

        def record(*positional, **keywords):
            arguments = (
                dict(zip([parameter.identifier for parameter in parameters], positional, strict=False)) | keywords
            )
            for name, value in arguments.items():
                check_value(parameters[name], value)
            self.calls.append(call := SimpleNamespace(function=function, layout=self, **arguments))
            for owner, name in (
                ("data", "property"),
                ("search_data", "search_property"),
                ("dataptr", "propname"),
                ("active_dataptr", "active_propname"),
            ):
                if owner in arguments:
                    assert arguments[name] in arguments[owner].bl_rna.properties, f"no property {arguments[name]!r}"
            if function == "template_list":
                self._draw_list(call)
            if "operator" not in arguments:
                return RecordingLayout(self.context, self.calls)
            call.properties = FakeStruct(get_operator_rna(call.operator))
            if function == "operator_menu_enum":
                assert call.properties.bl_rna.properties[call.property].type == "ENUM"
            return call.properties

        return record

    def _draw_list(self, call):
        cls = find_class(bpy.types.UIList, call.listtype_name)
        ui_list = instantiate(cls, HasProperties, properties=FakeStruct(cls.bl_rna), bitflag_filter_item=1 << 30)
        items = list(getattr(call.dataptr, call.propname))
        flags, order = [1] * len(items), range(len(items))
        if hasattr(ui_list, "filter_items"):
            flags, order = ui_list.filter_items(self.context, call.dataptr, call.propname)
            ui_list.draw_filter(self.context, self)
        assert sorted(order) == list(range(len(flags))) == list(range(len(items)))
        for index in sorted((i for i, flag in enumerate(flags) if flag), key=order.__getitem__):
            arguments = (
                self.context,
                self,
                call.dataptr,
                items[index],
                0,
                call.active_dataptr,
                call.active_propname,
                index,
            )
            ui_list.draw_item(*arguments[: len(inspect.signature(ui_list.draw_item).parameters)])

    def list_calls(self, function):
        return [call for call in self.calls if call.function == function]

    def get_text(self):
        """Return all labels, joined as wrapped lines are."""
        return " ".join(getattr(call, "text", "") for call in self.list_calls("label"))

    def list_operators(self):
        return [call.operator.removeprefix("rigflow.") for call in self.calls if hasattr(call, "operator")]

    def list_properties(self):
        return [call.property for call in self.list_calls("prop")]


def make_context(**overrides):
    """Return `bpy.context` with a sidebar, and with an interface scale, which is 0 without a window."""
    preferences = Override(bpy.context.preferences, system=SimpleNamespace(ui_scale=1.0))
    return Override(bpy.context, **{"preferences": preferences, "region": SimpleNamespace(width=300)} | overrides)


def draw_panel(name):
    """Return the layout of the panel RIGFLOW_PT_`name`, or None if its poll fails."""
    cls, context = find_class(bpy.types.Panel, f"RIGFLOW_PT_{name}"), make_context()
    if hasattr(cls, "poll") and not cls.poll(context):
        return None
    panel = instantiate(cls, layout=RecordingLayout(context))
    panel.draw(context)
    return panel.layout


class HasProperties:
    """Forward the RNA properties to `properties`, as an operator does."""

    def __getattr__(self, name):
        return getattr(self.properties, name)

    def __setattr__(self, name, value):
        if name in self.properties.bl_rna.properties:
            setattr(self.properties, name, value)
        else:
            vars(self)[name] = value


class OperatorDriver:
    """Invoke an operator as a button does, and send it events. It needs the `window` fixture."""

    def __init__(self, idname, region=None, region_data=None, **properties):
        self.reports, self.timers, self.status_texts, self.dialogs, self.handlers = [], [], [], [], []
        window_manager = Override(
            bpy.context.window_manager,
            event_timer_add=lambda seconds, window: self.timers.append(timer := object()) or timer,
            event_timer_remove=self.timers.remove,
            modal_handler_add=self.handlers.append,
            fileselect_add=self.dialogs.append,
            invoke_props_dialog=lambda operator, **_: self.dialogs.append(operator) or {"RUNNING_MODAL"},
        )
        workspace = SimpleNamespace(status_text_set=self.status_texts.append)
        self.context = make_context(
            window_manager=window_manager, workspace=workspace, region=region, region_data=region_data
        )
        self.operator = instantiate(
            find_class(bpy.types.Operator, idname),
            HasProperties,
            properties=FakeStruct(get_operator_rna(idname)),
            options=SimpleNamespace(is_invoke=True),
            report=lambda levels, message: self.reports.append((*levels, message)),
        )
        for name, value in properties.items():
            setattr(self.operator.properties, name, value)

    def invoke(self, position=(0, 0)):
        return self.operator.invoke(self.context, make_event("LEFTMOUSE", "PRESS", position))

    def send_event(self, event_type, value="PRESS", position=(0, 0)):
        assert self.handlers == [self.operator], "the operator is not modal"
        return self.operator.modal(self.context, make_event(event_type, value, position))

    def send_timers_until(self, condition=lambda: False):
        """Send TIMER events until `condition()` is true or the operator ends. Return the last result."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            assert self.timers and time.monotonic() < deadline
            result = self.send_event("TIMER", "NOTHING")
            if result & {"FINISHED", "CANCELLED"} or condition():
                return result


def make_event(event_type, value, position):
    check_value(bpy.types.Event.bl_rna.properties["type"], event_type)
    return SimpleNamespace(type=event_type, value=value, mouse_x=position[0], mouse_y=position[1])

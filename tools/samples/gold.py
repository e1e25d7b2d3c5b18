"""Gold, read off a scene's script: what really happened, whether or not the camera could see it."""

import numpy as np

from cliphive.contracts.questions import Item, Party
from cliphive.contracts.scene import Box, Entity, SceneTable
from cliphive.serve.engine import EmbeddedEngine

from .camera import HEIGHT, WIDTH, Camera, clip_near, project
from .script import DURATION, LANE, SIZES, Move, Scene, Track, Vehicle, at

LOOK_BACK = 3.0
"""Seconds before the contact in which manoeuvres count."""


def _under_way(move: Move | None, contact: float) -> bool:
    return move is not None and move.start < contact and move.end > contact - LOOK_BACK


def _shift(vehicle: Vehicle, contact: float) -> Move | None:
    return next((shift for shift in reversed(vehicle.shifts) if _under_way(shift, contact)), None)


def _lane_at(track: Track, time: float) -> int:
    return int(track.x[at(time)] // LANE) + 1


def _maneuver(track: Track, contact: float) -> str:
    turn = track.vehicle.turn
    if track.speed[at(contact - 0.1)] == 0:
        return "stopped"
    if turn and _under_way(turn, contact):
        return "right_turn" if turn.by > 0 else "left_turn"
    return "lane_change" if _shift(track.vehicle, contact) else "straight"


def _party_facts(scene: Scene, track: Track) -> dict[str, str]:
    vehicle, road = track.vehicle, scene.road
    at_roadside = vehicle.x > road.edge
    lane_ends = road.lane_ends is not None and _lane_at(track, 0) == road.lanes
    return {
        "q_maneuver": _maneuver(track, scene.play.contact),
        "q_lane_change_kind": "lane_ends" if lane_ends else "ordinary",
        "q_passed_safety_zone": "not_passed",  # no road of ours has one
        "q_entry_origin": "off_road" if at_roadside else "road",
        "q_overtaking": "overtaking" if vehicle.overtakes else "not_overtaking",
        "q_overtaking_path": road.centre,
        "q_prior_state": "stopped_or_waiting" if track.speed[0] == 0 else "moving",
        "q_prior_stop_kind": "roadside_parking" if at_roadside else "traffic_wait",
        "q_bus_at_stop": "bus_leaving_stop" if vehicle.kind == "bus" else "not_a_bus_stop",
        "q_stop_duration": "parked_or_standing" if at_roadside else "halted_in_traffic",
        "q_stop_place": "motorway_shoulder" if road.setting == "motorway" else "roadside",
        "q_fallen_load": "no_load_fell" if vehicle.sheds_load is None else "load_fell",
    }


def _shared_facts(scene: Scene) -> dict[str, str]:
    ego, other, contact = scene.play.ego, scene.play.other, scene.play.contact
    earlier = contact - LOOK_BACK
    lead = other.y[at(earlier)] - ego.y[at(earlier)]
    overlapping = abs(lead) < (SIZES[ego.vehicle.kind][1] + SIZES[other.vehicle.kind][1]) / 2
    shifts = [_shift(track.vehicle, contact) for track in (ego, other)]
    enters_others_lane = any(
        (mover.x[at(shift.start)] + shift.by) // LANE + 1 == _lane_at(target, shift.start)
        for mover, target, shift in zip((ego, other), (other, ego), shifts, strict=True)
        if shift
    )
    facts = {
        "q_travel_direction_relation": "same",  # as in every chart that the sample rulebook has
        "q_counterpart_type": "truck_or_bus" if other.vehicle.kind in ("truck", "bus") else "car",
        "q_relative_position": "alongside" if overlapping else "behind" if lead > 0 else "ahead",
        "q_target_lane_relation": "into_others_lane" if enters_others_lane else "into_different_lane",
        "q_start_lanes": "same_lane" if _lane_at(ego, 0) == _lane_at(other, 0) else "different_lanes",
    }
    if shifts[0] and shifts[1]:
        delay = shifts[1].start - shifts[0].start
        first = "self_first" if delay > 0 else "other_first"
        facts["q_maneuver_order"] = "simultaneous" if abs(delay) < 1 else first
    return facts


def _box(scene: Scene, time: float) -> Box | None:
    """Around the counterpart's bounding block, cut to the frame; ``None`` when it is out of view."""
    other = scene.play.other
    corners, camera = other.outline()[at(time)], Camera(scene.play.ego, time)
    levels = [np.column_stack([corners, [z] * 4]) for z in (0, SIZES[other.vehicle.kind][2])]
    seen = np.concatenate([clip_near(camera.view(level)) for level in levels])
    if not len(seen):
        return None
    points = np.clip(project(seen) / (WIDTH, HEIGHT), 0, 1) * 1000
    (x0, y0), (x1, y1) = points.min(0).round(), points.max(0).round()
    return Box(t=round(time, 2), x0=int(x0), y0=int(y0), x1=int(x1), y1=int(y1)) if x1 - x0 > 5 else None


def _scene_table(scene: Scene) -> SceneTable:
    contact = scene.play.contact
    in_view = [box.t for time in np.arange(0, DURATION, 0.1).tolist() if (box := _box(scene, time))]
    counterpart = Entity(
        id="vehicle_B",
        descriptor=f"{scene.other.colour} {scene.other.kind}",
        first_seen=in_view[0],
        last_seen=in_view[-1],
        boxes=tuple(box for before in (2, 1, 0.1) if (box := _box(scene, contact - before))),
    )
    return SceneTable(
        entities=(counterpart,),
        counterpart=counterpart.id,
        contact_t=contact,
        ego_lane=_lane_at(scene.play.ego, contact - LOOK_BACK),
        lane_count=scene.road.lanes,
        heading_rel="parallel",
        ego_motion=_maneuver(scene.play.ego, contact),
        camera_events=("shake",),
    )


def tags(scene: Scene) -> dict[str, str]:
    """Dusk still has daylight. A colour is the name of the paint, and an SUV or a taxi is a car."""
    return {
        "light": "night" if scene.light == "night" else "day",
        "counterpart_colour": scene.other.colour,
        "counterpart_body": "car" if scene.other.kind in ("SUV", "taxi") else scene.other.kind,
    }


def gold(scene: Scene, engine: EmbeddedEngine) -> dict[str, object]:
    """One clip's gold file. The engine only says which items arise."""
    contact = scene.play.contact
    facts: dict[Party | None, dict[str, str]] = {
        None: _shared_facts(scene),
        "self": _party_facts(scene, scene.play.ego),
        "other": _party_facts(scene, scene.play.other),
    }
    items = {item: question for question in engine.snapshot.questions for item in question.items}
    values: dict[Item, str] = {}
    while arising := [item for item in items if item not in values and engine.arises(item, values)]:
        values |= {item: facts[item.party][item.question] for item in arising}
    return {
        "video_id": scene.id,
        "gold_leaf": scene.chart,
        "fault_share": scene.fault_share,
        "remark": scene.remark,
        "answers": [
            {
                "question_id": item.question,
                "party": item.party,
                "value": values[item],
                "evidence_start": round(
                    contact - (0.5 if question.time_scope == "instant" else LOOK_BACK), 2
                ),
                "evidence_end": contact,
            }
            for item, question in items.items()
            if item in values
        ],
        "scene": _scene_table(scene),
    }

cat > program.yaml <<'END'
schema: 1
id: tabletop
version: 1
sites:
  north:
    pilot_approved: 2025-01-13
    site_sheet: north-sheet.pdf
    rights: [{document: north-rights.pdf, signed: 2025-01-06}]
  south:
    held_out: true
    pilot_approved: 2025-02-10
    site_sheet: south-sheet.pdf
    rights: [{document: south-rights.pdf, signed: 2025-02-03}]
tasks:
  reach: {instruction: reach for the red block, success: The gripper touches it.}
operators:
  op-01: {consent: 2025-01-06, briefed: 2025-01-07}
  op-02: {consent: 2025-01-06, briefed: 2025-01-07}
  op-03: {consent: 2025-02-03, briefed: 2025-02-04}
END

for site in north south; do
cat > $site.yaml <<END
schema: 1
rig: {id: $site-1, robot: sim_arm, site: $site}
program: program.yaml
fps: 15
lead: top
streams:
  top:
    topic: /top/image_raw/compressed
    kind: camera
    rate_hz: 15
    driver: {type: sim_camera, width: 320, height: 240}
  arm:
    topic: /joint_states
    kind: joints
    rate_hz: 100
    joints: &joints [pan, lift, elbow, wrist_pitch, wrist_yaw, wrist_roll, gripper]
    driver: {type: sim_arm}
  leader:
    topic: /leader/joint_commands
    kind: command
    space: joint_position
    joints: *joints
    driver: {type: sim_leader}
END
done

shift_at() {
    rigsync up --rig $1.yaml --data $1 > $1.log 2>&1 &
    until grep -qs Ready $1.log; do kill -0 $! || return; sleep 1; done
    for operator in "${@:2}"; do
        rigsync episode start --rig $1.yaml --task-id reach --operator $operator
        sleep 3
        rigsync episode stop --rig $1.yaml --outcome success
    done
    kill $! && wait $!
}
shift_at north op-01 op-02
shift_at south op-03

rigsync ingest north store --program program.yaml
rigsync ingest south store
rigsync check store
rigsync report store --table site

rigsync release make store 1.0.0 --drop operator --allow review
rigsync release convert store 1.0.0 --out tabletop-1.0.0
rigsync release verify store 1.0.0

rigsync trace tabletop-1.0.0/train 0 10 --source store

sed -i 's/^version: 1/version: 2/; s/op-02: {/op-02: {withdrawn: 2025-06-02, /' program.yaml
rigsync ingest north store --program program.yaml
rigsync release make store 1.0.1 --drop operator --allow review
rigsync release compare store 1.0.0 1.0.1
rigsync release list store

rigsync release convert store 1.0.1 --format rlds --out tabletop-1.0.1
rigsync release cold store --days 0

//! `deploy/` under Docker, on stand-in base images.

use crate::harness::{Folder, Process, free_port, sorted, table, wait_for};

const CLUSTER: &str = r#""$PROJECT/deploy/cluster""#;

/// Taken down when dropped.
struct Compose {
    folder: Folder,
    name: String,
}

impl Compose {
    fn up(workers: usize) -> Compose {
        let (mut folder, name) = (Folder::with_examples("."), format!("tenon-test-{}", free_port()));
        folder.env.extend([
            ("COMPOSE_PROJECT_NAME", name.clone()),
            ("TENON_IMAGE", name.clone()),
            ("BUILD_IMAGE", format!("{name}-build")),
            ("RUN_IMAGE", format!("{name}-run")),
            ("TENON_HOME", folder.path("").display().to_string()),
            ("TENON_PORT", free_port().to_string()),
            ("TENON_PAGE_PORT", free_port().to_string()),
        ]);
        let compose = Compose { folder, name };
        compose.run(&format!(r#""$PROJECT/tests/suite/outside/stand-in-images" {}"#, compose.name));
        compose.run(&format!("{CLUSTER} up {workers}"));
        compose
    }

    /// As a client on the host.
    #[track_caller]
    fn run(&self, line: &str) -> String {
        self.folder.run(&format!(r#"eval "$({CLUSTER} env)"; {line}"#)).ok()
    }
}

impl Drop for Compose {
    fn drop(&mut self) {
        let name = &self.name;
        self.folder.run(&format!(
            "docker rm -f {name}-1 {name}-2; {CLUSTER} down -v -t 1; docker rmi {name} {name}-build {name}-run"
        ));
    }
}

#[test]
#[ignore = "needs Docker and grpcurl; .ci/run runs it"]
fn the_compose_cluster_serves_clients_and_survives_lost_containers() {
    let compose = Compose::up(2);
    let (folder, name) = (&compose.folder, &compose.name);
    let example = folder.run("tenon join examples/orders.csv examples/products.csv --on product=id").ok();
    assert_eq!(compose.run(&format!("{CLUSTER} example")), example);
    compose.run("examples/api/grpcurl.sh");
    assert_eq!(folder.read("data/joined.csv"), example);
    wait_for("every container to be healthy", || {
        (compose.run(&format!("docker ps -q -f name={name} -f health=healthy")).lines().count() == 3).then_some(())
    });

    folder.write("a.csv", table("k,a", 50_000, |row| format!("{},\"row\n{row}\"", row % 9000)));
    folder.write("b.csv", table("k,b", 8000, |row| format!("{},b{row}", row + 2000)));
    let join = "tenon join a.csv b.csv --on k --how full --split-size 16KiB --report r.json";
    let expected = folder.run(join).ok();

    // Paused workers are given tasks that they cannot finish, so both faults are sure to hit the job.
    compose.run(&format!("{CLUSTER} up 3"));
    let workers = compose.run(&format!("{CLUSTER} ps -q worker"));
    let [killed, cut_off, _] = workers.lines().collect::<Vec<_>>()[..] else { panic!("{workers}") };
    compose.run(&format!("docker pause {killed} {cut_off}"));
    let line = format!(r#"bash -c 'eval "$({CLUSTER} env)"; exec {join} --strategy shuffle -o out.csv'"#);
    let mut client = Process::start(folder, "client", &line);
    wait_for("the job", || (compose.run("tenon workers").matches("busy").count() >= 2).then_some(()));
    compose.run(&format!(
        "docker kill {killed} && docker network disconnect {name}_default {cut_off} && docker unpause {cut_off}"
    ));
    assert_eq!(client.exit_code(), Some(0), "{}", folder.read("client.log"));
    assert_eq!(sorted(folder.read("out.csv").lines()), sorted(expected.lines()));
    assert_ne!(folder.json("r.json")["task_retries"], 0);

    // Now only workers that share no folder with anything.
    compose.run(&format!("{CLUSTER} kill worker"));
    for worker in 1..=2 {
        compose.run(&format!(
            "TENON_TOKEN=$(cat secrets/token) docker run -d --name {name}-{worker} --network {name}_default \
             -e TENON_TOKEN -v $PWD/secrets/cert.pem:/ca.pem:ro -u $(stat -c %u secrets/cert.pem) {name} \
             worker --coordinator https://coordinator:7070 --tls-ca /ca.pem --listen 0.0.0.0:7070"
        ));
    }
    for strategy in ["broadcast", "shuffle"] {
        assert_eq!(sorted(compose.run(&format!("{join} --strategy {strategy}")).lines()), sorted(expected.lines()));
    }
}

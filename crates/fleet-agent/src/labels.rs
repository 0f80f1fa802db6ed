//! Whose a sample is: its machine, service and container.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::ensure;
use regex::Regex;
use whyslow_fleet_upload::{Labels, check_label, limits};

/// Where the kubelet keeps a link `POD_NAMESPACE_CONTAINER-ID.log` for each container.
const CONTAINER_LOGS: &str = "/var/log/containers";
/// Of what a process says of itself.
const LONGEST_VALUE: usize = 200;
/// Room for those that the agent adds.
const OWN_LABELS: usize = 10;

/// `KEY=VALUE`
pub fn parse(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    let (name, value) = (name.trim(), value.trim());
    check_label(name, value).map_err(|defect| defect.to_string())?;
    Ok((name.to_owned(), value.to_owned()))
}

/// Those of every sample. An empty one, as from a variable that is not set, replaces nothing.
pub fn of_machine(service: Option<&str>, chosen: &[(String, String)]) -> anyhow::Result<Labels> {
    let most = limits::LABELS - OWN_LABELS;
    ensure!(chosen.len() <= most, "there are more than {most} --label options");
    let (host, cpus) = (text_of("/proc/sys/kernel/hostname"), text_of("/proc/cpuinfo"));
    let mut labels = Labels::new();
    for (name, value) in [("host", host.as_str()), ("cpu_model", &cpu_model(&cpus))]
        .into_iter()
        .chain(chosen.iter().map(|(name, value)| (name.as_str(), value.as_str())))
        .chain(service.map(|service| ("service", service)))
    {
        check_label(name, value)?;
        labels.extend(Some((name.to_owned(), value.trim().to_owned())).filter(|(_, value)| !value.is_empty()));
    }
    Ok(labels)
}

/// Arm's kernels give only numbers.
fn cpu_model(cpuinfo: &str) -> String {
    let field = |key| cpuinfo.lines().filter_map(|line| line.split_once(':')).find(|(name, _)| name.trim() == key);
    let field = |key| field(key).map(|(_, value)| value.trim());
    let numbers = || Some(format!("implementer {} part {}", field("CPU implementer")?, field("CPU part")?));
    field("model name").map(str::to_owned).or_else(numbers).unwrap_or(std::env::consts::ARCH.to_owned())
}

fn text_of(path: &str) -> String {
    const MOST_BYTES: u64 = 256 << 10;
    let mut bytes = Vec::with_capacity(8 << 10);
    // What cannot be read gives no labels.
    let _ = File::open(path).and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

pub fn of_process(task: u32) -> Labels {
    let [cgroups, environment] = ["cgroup", "environ"].map(|file| text_of(&format!("/proc/{task}/{file}")));
    describe(&cgroups, &environment, Path::new(CONTAINER_LOGS))
}

/// As [`of_process`], with the service that its samples get.
pub fn of_program(process: u32) -> Labels {
    let mut labels = of_process(process);
    let program = fs::read_link(format!("/proc/{process}/exe")).unwrap_or_default();
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    labels.insert("binary".to_owned(), name.trim_end_matches(" (deleted)").to_owned());
    default_service(&mut labels);
    labels
}

/// Those of its first process, or else what its path says.
pub fn of_cgroup(folder: &Path) -> Labels {
    let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    match members.lines().find_map(|id| id.parse().ok()) {
        Some(process) => of_program(process),
        None => describe(&folder.to_string_lossy(), "", Path::new(CONTAINER_LOGS)),
    }
}

/// What belongs to no service is called after its binary.
pub fn default_service(labels: &mut Labels) {
    if let Some(binary) = labels.get("binary").cloned() {
        labels.entry("service".to_owned()).or_insert(binary);
    }
}

/// From the text of /proc/PID/cgroup and /proc/PID/environ.
fn describe(cgroups: &str, environment: &str, container_logs: &Path) -> Labels {
    static CONTAINER: LazyLock<Regex> = LazyLock::new(|| Regex::new("[-/:]([0-9a-f]{64})").expect("it is valid"));
    let variable = |name| value_in(environment.split('\0'), name);
    let attribute = || value_in(variable("OTEL_RESOURCE_ATTRIBUTES")?.split(','), "service.name");
    let others = || ["PYROSCOPE_APPLICATION_NAME", "DD_SERVICE", "K_SERVICE"].into_iter().find_map(variable);
    let declared = variable("OTEL_SERVICE_NAME").or_else(attribute).or_else(others);

    let id = CONTAINER.captures_iter(cgroups).last().and_then(|found| found.get(1));
    let is_in_pod = cgroups.contains("kubepods") || variable("KUBERNETES_SERVICE_HOST").is_some();
    let names = id.filter(|_| is_in_pod).and_then(|id| names_in_kubernetes(id.as_str(), container_logs));
    let [pod, namespace, container] = names.as_ref().map_or([None; 3], |names| names.each_ref().map(|it| Some(&**it)));
    let pod = pod.or_else(|| variable("HOSTNAME").filter(|_| is_in_pod));
    // The units around a container are its runtime's.
    let own_units = id.map_or(cgroups, |id| cgroups[id.end()..].lines().next().unwrap_or_default());
    let service = declared.or(pod.map(workload)).or_else(|| unit(own_units));
    let container = container.or(id.map(|id| &id.as_str()[..12]));
    let labels = [("service", service), ("container", container), ("pod", pod), ("namespace", namespace)];
    let label =
        |(name, value): (&str, Option<&str>)| Some((name.to_owned(), value?.chars().take(LONGEST_VALUE).collect()));
    labels.into_iter().filter_map(label).collect()
}

fn value_in<'a>(pairs: impl Iterator<Item = &'a str>, name: &str) -> Option<&'a str> {
    let mut pairs = pairs.filter_map(|pair| pair.split_once('='));
    pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
}

/// `getty` for `/system.slice/system-getty.slice/getty@tty1.service`. A login session is no service.
fn unit(cgroups: &str) -> Option<&str> {
    cgroups.lines().rev().find_map(|line| {
        let innermost = line.rsplit('/').find(|part| part.ends_with(".service") || part.ends_with(".scope"))?;
        innermost.strip_suffix(".service")?.split('@').next().filter(|&name| name != "user")
    })
}

/// The pod, the namespace and the container.
fn names_in_kubernetes(id: &str, container_logs: &Path) -> Option<[String; 3]> {
    let suffix = format!("-{id}.log");
    fs::read_dir(container_logs).ok()?.find_map(|entry| {
        let name = entry.ok()?.file_name();
        name.to_str()?.strip_suffix(&suffix)?.split('_').map(str::to_owned).collect::<Vec<_>>().try_into().ok()
    })
}

/// A pod's name without what its Deployment, DaemonSet, StatefulSet or Job appended. Random parts have no vowels.
fn workload(pod: &str) -> &str {
    static APPENDED: LazyLock<Regex> = LazyLock::new(|| {
        let random = "[bcdfghjklmnpqrstvwxz2456789]";
        Regex::new(&format!("(-({random}{{6,10}}|[0-9]+))?-{random}{{5}}$|-[0-9]+$")).expect("it is valid")
    });
    APPENDED.find(pod).map_or(pod, |appended| &pod[..appended.start()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn services_and_containers() {
        let (logs, id) = (tempfile::tempdir().unwrap(), "0123456789abcdef".repeat(4));
        File::create(logs.path().join(format!("web-api-7d9c6b8f54-x2x9z_shop_envoy-{id}.log"))).unwrap();
        let in_pod = format!("0::/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-{id}.scope\n");
        let unlisted = in_pod.replace("0123", "ffff");
        let in_docker = format!("1:name=systemd:/docker/{id}\n0::/system.slice/containerd.service\n");
        for (cgroups, environment, expected) in [
            ("0::/system.slice/nginx.service\n", "", "service=nginx"),
            ("0::/system.slice/system-pg.slice/pg@15-main.service/workers\n", "", "service=pg"),
            ("0::/user.slice/user-1000.slice/user@1000.service/app.slice/vte-spawn-1.scope\n", "", ""),
            ("0::/system.slice/a.service\n", "DD_SERVICE=b\0OTEL_SERVICE_NAME=c d\0", "service=c d"),
            ("0::/\n", "OTEL_SERVICE_NAME=\0OTEL_RESOURCE_ATTRIBUTES=a=b, service.name=e\0", "service=e"),
            (&in_docker, "HOSTNAME=0123456789ab\0", "container=0123456789ab"),
            (&in_pod, "", "container=envoy namespace=shop pod=web-api-7d9c6b8f54-x2x9z service=web-api"),
            (&unlisted, "HOSTNAME=db-2\0", "container=ffff456789ab pod=db-2 service=db"),
        ] {
            let labels = describe(cgroups, environment, logs.path());
            let pairs: Vec<_> = labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
            assert_eq!(pairs.join(" "), expected);
        }
    }

    #[test]
    fn workloads_of_pods() {
        let pods = ["kube-proxy-8xk2p", "backup-28391040-q7w4n", "etcd-0", "my-cache"];
        assert_eq!(pods.map(workload), ["kube-proxy", "backup", "etcd", "my-cache"]);
    }

    #[test]
    fn models_of_cpus() {
        assert_eq!(cpu_model("model\t\t: 1\nmodel name\t: AMD EPYC 7B13\n"), "AMD EPYC 7B13");
        assert_eq!(cpu_model("CPU implementer\t: 0x41\nCPU part\t: 0xd40\n"), "implementer 0x41 part 0xd40");
    }
}
